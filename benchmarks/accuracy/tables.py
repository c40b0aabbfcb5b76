def with_tables(page, results):
    return page
