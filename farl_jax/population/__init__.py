"""The population engine: many designs and seeds in one jitted step."""
