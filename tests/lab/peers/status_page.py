"""Open the status page in Chromium, and print what it shows as JSON.

usage: status_page.py URL PROJECT [FOLDER FOR PICTURES]

It ends by breaking the project file, to see the page take that up without being loaded again.
"""

import json
import shutil
import sys

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

url, project, *pictures = sys.argv[1:]
options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
for flag in "headless no-sandbox disable-gpu no-first-run disable-background-networking".split():
    options.add_argument(f"--{flag}")
options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
service = webdriver.ChromeService(shutil.which("chromedriver"))

with webdriver.Chrome(options, service) as browser:
    wait, run = WebDriverWait(browser, 60), browser.execute_script
    browser.get(url)
    wait.until(lambda _: browser.find_elements(By.TAG_NAME, "article"))
    seen = {"backgrounds": [], "overflows": False}
    for scheme, width, height in [("light", 1100, 520), ("dark", 360, 900)]:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        seen["backgrounds"].append(run("return getComputedStyle(document.body).backgroundColor"))
        seen["overflows"] |= run("return document.documentElement.scrollWidth") > width
        for folder in pictures:
            browser.save_screenshot(f"{folder}/status-{scheme}.png")
    seen["machines"] = run("return [...document.querySelectorAll('h2')].map(h => h.textContent)")
    seen["text"] = browser.find_element(By.TAG_NAME, "body").text

    with open(project, "a") as file:
        file.write("broken: true\n")
    seen["alert"] = wait.until(lambda _: browser.find_element(By.ID, "reload").text)
    seen["title"] = browser.title
    seen["errors"] = [entry["message"] for entry in browser.get_log("browser")]
    seen["requests"] = run("return performance.getEntriesByType('resource').map(e => e.name)")
print(json.dumps(seen))
