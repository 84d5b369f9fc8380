"""Benchmarks of speechread against other toolkits. benchmarks/run.sh runs them."""
