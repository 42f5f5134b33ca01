"""Evaluation metrics: scores of label maps and saliency maps against ground truth."""
