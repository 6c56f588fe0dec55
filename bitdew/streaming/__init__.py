"""Jobs whose mapper, combiner and reducer are commands, as in Hadoop streaming."""
