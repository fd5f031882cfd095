"""A holder wraps an object that training can change, and remembers its initial contents.

A check for changes compares about `budget` items at most. A larger object is only sampled.
"""
