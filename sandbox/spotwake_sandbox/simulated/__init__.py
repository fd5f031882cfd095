"""Stand-ins play what cannot run here. Each follows its real service's documented behaviour."""
