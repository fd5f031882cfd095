"""These modules run one node's share of an attempt, from its claim to its recorded end."""
