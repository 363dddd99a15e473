"""Record linkage, with no database: the `auto` and rule matchers, clustering and evaluation."""
