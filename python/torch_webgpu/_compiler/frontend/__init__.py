"""From FX to the High IR: graph rewrites, the importer, and partitioning at host steps."""
