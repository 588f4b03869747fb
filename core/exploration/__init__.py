"""Operations on history before training: combining, downsampling, surveying and labelling."""
