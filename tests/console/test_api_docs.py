"""/docs works in a browser that can reach nothing but the server."""

from playwright.sync_api import expect


def test_the_docs_show_and_try_the_routes_and_ask_no_other_host(visit, server):
    elsewhere, page = [], visit.page

    def keep_local(route):
        if route.request.url.startswith(f"{server.url}/"):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    paths = server.get("/openapi.json").json()["paths"]
    page.route("**/*", keep_local)
    page.goto(f"{server.url}/docs")

    expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    expect(page.locator(".opblock-summary-method").first).to_have_css("font-weight", "700")
    page.get_by_text("Create Exam", exact=True).click()
    expect(
        page.get_by_text("Send one video or its parts, or several stills.").first
    ).to_be_visible()
    health = page.locator("#operations-status-check_alive")
    health.get_by_text("Check Alive").click()
    health.get_by_role("button", name="Try it out").click()
    health.get_by_role("button", name="Execute").click()
    expect(health.locator(".live-responses-table")).to_contain_text('"alive"')
    assert elsewhere == []
