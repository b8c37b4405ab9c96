"""The records that evallib makes, how a workspace stores them, and the tables that they load as."""
