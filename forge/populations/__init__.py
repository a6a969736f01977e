"""Who plays and who learns: the mapping, the players, the optimisers, the league and PBT."""
