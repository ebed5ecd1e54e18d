"""The option `values`: each tensor's statistics, and where a problem in them begins."""
