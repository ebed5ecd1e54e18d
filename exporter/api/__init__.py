"""What users call. Writers are imported on first use, to keep `import exporter` quick."""
