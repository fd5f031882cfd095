"""Emails about money and about messages that no worker takes."""
