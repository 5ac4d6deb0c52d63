"""Operations on pipelines, for people and for workers."""
