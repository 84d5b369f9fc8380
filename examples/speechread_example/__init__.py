"""Example plug-ins for speechread."""
