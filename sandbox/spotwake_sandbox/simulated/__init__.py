"""Stand-ins for what cannot run here. Each follows its real service's documented behaviour."""
