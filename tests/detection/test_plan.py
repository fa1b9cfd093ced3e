import numpy as np
import pytest

from pointsparse.viz.plan import Outline, View, draw_plan

NO_POINTS = np.zeros((0, 4), np.float32)
# 10 pixels a metre, with the sensor at column 100 of the bottom row.
VIEW = View.around(np.array([[0, -10], [30, 10]]), (200, 300))


def changes(points, outlines):
    """The rows and columns that differ from an empty picture."""
    empty, drawn = (draw_plan(VIEW, *parts) for parts in ((NO_POINTS, []), (points, outlines)))
    return np.nonzero((np.array(empty) != np.array(drawn)).any(axis=2))


def test_forward_is_up_and_left_is_left():
    rows, columns = changes(np.float32([[19.95, 4.95, 0, 0], [99, 0, 0, 0]]), [])
    assert (rows.tolist(), columns.tolist()) == ([100], [50])


def test_a_box_has_its_place_colour_and_heading():
    facing_left = Outline(np.array([12, -2, 0, 6, 2, 1, np.pi / 2]), "#ff0000", thickness=3)
    rows, columns = changes(NO_POINTS, [facing_left])
    extent = rows.min(), rows.max(), columns.min(), columns.max()
    assert extent == pytest.approx((170, 190, 90, 150), abs=2)
    picture = draw_plan(VIEW, NO_POINTS, [facing_left])
    assert picture.getpixel((105, 180)) == (255, 0, 0) != picture.getpixel((135, 180))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_what_is_not_finite_or_absurdly_far_is_left_out(value):
    boxes = np.where(np.eye(7), value, [12, 0, 0, 4, 2, 1, 0])
    outlines = [Outline(box, "#ff0000", "caption") for box in boxes]
    assert not len(changes(boxes[:3, :4].astype(np.float32), outlines)[0])
    assert np.isfinite(View.around(boxes, (200, 300)).pixels(np.zeros(2))).all()
