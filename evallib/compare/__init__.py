"""Runs cases on two versions of a skill, to settle whether one is worse."""
