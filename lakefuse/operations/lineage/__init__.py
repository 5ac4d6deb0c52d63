"""Operations on a dataset's family tree."""
