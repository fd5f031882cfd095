"""Stand-ins for the Azure services that spotwake uses."""
