"""Operations that check, collect and measure a lake."""
