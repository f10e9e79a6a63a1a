"""Each observed value beside its own fitted distribution."""
