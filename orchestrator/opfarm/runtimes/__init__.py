"""A folder per runtime: its models, options, driver, profiles, collation, importers and failures."""
