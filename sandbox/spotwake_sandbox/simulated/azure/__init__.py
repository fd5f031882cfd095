"""These stand-ins play the Azure services that spotwake uses."""
