"""Records of any shape, as rows that hold one claim each."""
