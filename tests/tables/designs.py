from bayeslasso_jax.tables import read_new_rows


def design(dataset):
    return dataset.encoding.transform(dataset.X)


def like(fit, table, **options):
    """A second table, in which no category may have a new level."""
    return read_new_rows(table, fit.schema, fit.encoding, fit.X.columns, **options)
