"""The methods of `mfad`, which fit data sets larger than memory by streaming their files in blocks.

Reading:
    column_statistics: The first pass, which finds each column's type, range and categories.
    blocks: Files as numeric blocks, and the map-reduce that accumulates their grid statistics.
    text_columns: A bounded sketch of a column's distinct values, which shows whether it is free text.
    entity_detection: The search of all the columns for an entity whose rows must share a fold.
    entity_keys: The key of each row's entity.
    anonymization: Removal of the names of categories that have one row.
    cluster: An ordered map over a Dask cluster.

The grid methods:
    fit_grid: Selection of the inputs, and the scan for their ranges.
    grid_task: The arguments that `exact` and `subsets` share.
    fit_exact: `exact`, one grid from the sums of all the rows.
    fit_subsets: `subsets`, the paper's MFAD.
    incremental: The state that lets an `exact` model be updated.
    update: Addition of new files to such a model, without counting a row twice.
    time_spans: The time range of a file, which can prove that two files share no row.

The boosted method:
    fit_boosted: `boosted`, which selects its terms on a sample and refits them on the remaining rows.
    sampling: A uniform sample of the rows.
    sample_encoding: Conversion of that sample to `TrainingData`.
    sharding: Hash partitioning of the rows, and the temporary file that stores the shards.
    shard_refit: The refit on the shards, in threads or on a cluster.
"""
