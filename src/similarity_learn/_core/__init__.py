"""The mathematics, as functions and small values over arrays. Nothing here knows of estimators.

rows -> features -> graphs -> scatters -> PCA basis -> solver -> components
"""
