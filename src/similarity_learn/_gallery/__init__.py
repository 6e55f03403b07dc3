"""Recognition: which known class is this row, or is it none of them?"""
