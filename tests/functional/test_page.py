"""The fleet audit's page, in a real browser."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import fixtures
import testtools
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.select import Select

from nova_mig.output import availability, page
from nova_mig.rules.fleet.audit import survey
from nova_mig.rules.fleet.plan.availability import Room
from tests.support import clouds
from tests.support import scenarios as s

MARKUP = '<img src=x onerror="document.title=1"></script>'
FLAGS = "headless disable-gpu disable-quic no-first-run disable-sync disable-component-update"


def browser(folder):
    """The driver is named, so that Selenium downloads none."""
    options = webdriver.ChromeOptions()
    more = ["disable-background-networking", f"user-data-dir={folder}", "window-size=1280,900"]
    for flag in [*FLAGS.split(), *more, *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    driver = shutil.which("chromedriver")
    assert driver, "chromedriver is missing. Run tools/install."
    return webdriver.Chrome(options=options, service=Service(driver))


def big_cloud(hosts):
    nodes = []
    for number in range(hosts):
        vfs = [p for card in clouds.CARDS for p in clouds.seven(card, used=number % 2)]
        vfs += [clouds.provider(s.ALL[9], capacity=int(number % 100 == 0))] * (number % 50 == 0)
        nodes.append(clouds.node(MARKUP if number == 0 else f"gpu{number:04}", *vfs))
    flavors = (clouds.flavor(MARKUP, **{f"resources__{s.CLASS_1G}": 2}),)
    return survey.survey(clouds.cloud_of(*nodes, flavors=flavors), {}, [], 300)


class Page(testtools.TestCase):
    def test_filtering_a_thousand_hosts_whose_names_stay_text(self):
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        (folder / "page.html").write_text(page.render(big_cloud(1000)))
        driver = browser(folder / "profile")
        self.addCleanup(driver.quit)
        driver.get((folder / "page.html").as_uri())

        def shown():
            return driver.find_element("id", "shown").text

        self.assertEqual("21 of 21 findings, 1000 of 1000 hosts", shown())
        self.assertEqual([], driver.find_elements("css selector", "img, [src], [href]"))
        self.assertEqual(
            MARKUP, driver.find_element("css selector", ".host h3").get_attribute("textContent")
        )
        Select(driver.find_element("id", "code")).select_by_visible_text("capacity-impossible")
        self.assertEqual("10 of 21 findings, 10 of 1000 hosts", shown())
        driver.find_element("id", "search").send_keys("GPU03")
        self.assertEqual("1 of 21 findings, 1 of 1000 hosts", shown())
        rows = driver.find_elements("css selector", "#findings tbody tr")
        self.assertEqual(1, sum(row.is_displayed() for row in rows))
        Select(driver.find_element("id", "code")).select_by_index(0)
        self.assertEqual("2 of 21 findings, 100 of 1000 hosts", shown())
        driver.set_window_size(420, 900)
        words = next(row for row in rows if row.is_displayed()).find_elements("tag name", "td")[-1]
        self.assertIn(round(words.rect["x"] + words.rect["width"]), range(300, 420))

    def test_the_users_page_lacks_private_flavors_and_hides_figures_once_it_is_old(self):
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        driver = browser(folder / "profile")
        self.addCleanup(driver.quit)
        public = clouds.flavor(MARKUP)
        rooms = [Room(public, "a", 3, 5), Room(replace(public, is_public=False), "a", 1, 1)]
        for age, figures in ((60, ["3", "5"]), (3600, ["unknown"] * 2)):
            path = folder / f"{age}.html"
            path.write_text(availability.as_page(rooms, time.time() - age, is_whole=True))
            driver.get(path.as_uri())
            cells = [cell.text for cell in driver.find_elements("tag name", "td")]
            self.assertEqual([MARKUP, "a", *figures], cells)
