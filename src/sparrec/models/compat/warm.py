from sparrec.training.warm_start import inherit as inherit
