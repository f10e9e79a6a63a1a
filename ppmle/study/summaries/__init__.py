"""What a study's replicates say: measures, tables and a verdict."""
