"""Remakes console.png: the overview of the demo line, with its oven broken."""

import asyncio
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from umhpy._api import worker as api
from umhpy._gateway.boot import gateway
from umhpy._simulators.line import simulated_line
from umhpy._simulators.permits import simulated_permits

PORT = 8089


async def main() -> None:
    with tempfile.TemporaryDirectory(prefix="umhpy-demo-") as name:
        folder = Path(name)
        async with (
            simulated_line(folder, PORT) as path,
            gateway(path, api.children) as services,
            simulated_permits(services.writes, folder),
            async_playwright() as playwright,
        ):
            browser = await playwright.chromium.launch(executable_path="/usr/bin/chromium")
            page = await browser.new_page(
                viewport={"width": 1280, "height": 800}, device_scale_factor=1.5
            )
            # Long enough for the store to know its rate.
            await asyncio.sleep(20)
            (folder / "oven.broken").touch()
            await page.goto(f"http://127.0.0.1:{PORT}")
            await page.get_by_text("1 root cause").wait_for()
            await asyncio.sleep(5)
            await page.screenshot(path=Path(__file__).with_name("console.png"))


asyncio.run(main())
