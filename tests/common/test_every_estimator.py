"""What holds for every public estimator. See ``estimators.py`` for how they are found."""

import copy
import functools
import inspect
import io
import pickle

import numpy as np
import pytest
from estimators import (
    ESTIMATORS,
    answers,
    difference_of,
    example,
    for_sklearn_checks,
    takes_rows,
    unfitted,
)
from numpy.testing import assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks, estimator_html_repr

from similarity_learn import load, save

ON_ROWS = [kind for kind in ESTIMATORS if takes_rows(kind)]
TRANSFORMERS = [kind for kind in ON_ROWS if hasattr(kind, "transform")]
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS)
# scikit-learn's checks fit on noise, and several ask for one dimension.
pytestmark = [
    pytest.mark.usefixtures("one_fold"),
    pytest.mark.filterwarnings(
        "ignore::similarity_learn.OneDimensionWarning", "ignore:On held-out identities no cut"
    ),
]


@functools.cache
def fitted(kind):
    return unfitted(kind).fit(*example(kind))


@estimator_checks.parametrize_with_checks(
    [for_sklearn_checks(kind) for kind in ON_ROWS],
    expected_failed_checks=lambda estimator: difference_of(type(estimator)).failing_checks,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each_estimator
@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_repr",
    ],
)
def test_scikit_learns_checks_that_need_no_data(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


@pytest.mark.parametrize("kind", ON_ROWS)
def test_column_names(kind):
    estimator = for_sklearn_checks(kind)
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, estimator)


# These checks fit on arrays and transform frames, and the reverse.
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", TRANSFORMERS)
@pytest.mark.parametrize(
    "check",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_feature_names_and_set_output(kind, check):
    estimator = for_sklearn_checks(kind)
    no_search = {"reg": 0.1, "blend": {"whitened": 1}, "gamma": 0.05}
    quick = {name: no_search[name] for name in no_search.keys() & estimator.get_params().keys()}
    getattr(estimator_checks, check)(kind.__name__, clone(estimator).set_params(**quick))


def saved_and_loaded(model):
    save(model, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


COPIES = {
    "cloned and refitted": lambda model: clone(model).fit(*example(type(model))),
    "pickled": lambda model: pickle.loads(pickle.dumps(model)),
    "saved": saved_and_loaded,
}


@each_estimator
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_answers_alike(kind, how):
    rows = example(kind)[0]
    expected = answers(fitted(kind), rows)
    assert expected
    assert_equal(answers(COPIES[how](fitted(kind)), rows), expected)


@each_estimator
def test_an_unfitted_estimator_says_so_and_can_be_shown_and_saved(kind):
    model = saved_and_loaded(unfitted(kind))
    assert kind.__name__ in estimator_html_repr(model)
    assert kind.__name__ in estimator_html_repr(fitted(kind))
    with pytest.raises(NotFittedError):
        answers(model, example(kind)[0])


@each_estimator
def test_a_failed_call_leaves_the_model_as_it_was(kind):
    rows, labels = example(kind)
    model = copy.deepcopy(fitted(kind))
    before = dict(vars(model))
    broken = np.full((*np.shape(rows)[:-1], 3), np.inf)
    for name in ("fit", "partial_fit", "enroll"):
        if hasattr(model, name):
            with pytest.raises((ValueError, TypeError)):
                getattr(model, name)(broken, labels)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is before[name] for name in before)
    assert_equal(answers(model, rows), answers(fitted(kind), rows))


@each_estimator
def test_a_fit_leaves_the_callers_arrays_as_they_were(kind):
    data = copy.deepcopy(example(kind))
    answers(unfitted(kind).fit(*data), data[0])
    assert_equal(data, example(kind))


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if "verbose" in kind().get_params()])
def test_verbose_shows_a_progress_bar_and_the_default_is_silent(kind, capsys):
    unfitted(kind).fit(*example(kind))
    assert capsys.readouterr() == ("", "")
    answers(unfitted(kind).set_params(verbose=True).fit(*example(kind)), example(kind)[0])
    assert "%|" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if "learner" in kind().get_params()])
def test_the_tasks_wrap_a_learner_alike(kind):
    first, *others = inspect.signature(kind).parameters.values()
    assert first.name == "learner"
    assert all(other.kind is other.KEYWORD_ONLY for other in others)
    assert {"random_state", "verbose"} <= {other.name for other in others}
    assert kind(random_state=7).fit(*example(kind)).learner_.random_state == 7
