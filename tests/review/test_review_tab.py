"""The Review tab, without a browser."""

from tests.builders import on, suite, verdict
from tests.widget.driver import Driver

FORM = {"why": "<b>Old</b> reference", "by": "reviewer"}


def accept(driver, form=FORM):
    (control,) = driver.controls("review.accept")
    return driver.send("review.accept", control["data-key"], form)


def test_walking_and_accepting_changes_the_real_verdict():
    driver = Driver(verdict(suite(), suite({3: "F", 4: "F"}))).use("tab", "review")
    accept(driver.use("review.go", "on"))
    assert verdict(suite(), suite({3: "F", 4: "F"})).accepted["item_id"].tolist() == ["i04"]
    assert "HOLD" in driver.header.value and "&lt;b&gt;Old" in driver.canvas.html
    assert "SHIP" in accept(driver).header.value and "Nothing is left" in driver.canvas.html


def test_a_double_click_accepts_one_finding():
    driver = Driver(verdict(suite(), suite({3: "F", 4: "F"}))).use("tab", "review")
    key = driver.controls("review.accept")[0]["data-key"]
    driver.send("review.accept", key, FORM).send("review.accept", key, FORM)
    assert "1 accepted" in driver.header.value


def test_a_safety_regression_has_no_form_and_a_blank_reason_is_refused(review_file):
    v = verdict(suite(), suite({3: "F", 4: "F"}, tags=on({4: "safety"})))
    driver = Driver(v).use("tab", "review")
    assert not driver.controls("review.accept") and "cannot be accepted" in driver.canvas.html
    accept(driver.use("review.go", "on"), {"why": " ", "by": "reviewer"})
    assert "holds no text" in driver.canvas.html and not review_file.exists()


def test_a_changed_item_is_shown_with_its_output():
    v = verdict(
        suite(), suite({12: "F"}, size=13, output=lambda n: f"answer {n}"), changed_items="review"
    )
    assert "answer 12" in Driver(v).use("tab", "review").canvas.html
