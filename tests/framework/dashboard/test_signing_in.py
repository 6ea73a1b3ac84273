"""Browser sessions."""

import pytest
from playwright.sync_api import expect

from gangline.client.api import Api
from gangline.errors import AuthenticationError, ForbiddenError
from support.browser import sign_in, visit
from support.installation import until_exists
from support.snooping import client

pytestmark = pytest.mark.dashboard


def sessions_api(page, site):
    return Api(site.api.connection.url, page.evaluate("localStorage.secret"))


def test_tabs_share_a_session_and_signing_out_ends_it_on_the_server(site, page):
    job = site.submit(until_exists("/never"))
    sign_in(page, site)
    first, tab = sessions_api(page, site), page.context.new_page()
    visit(tab, site, f"job={job}")
    expect(tab.locator(".output")).to_contain_text("started")
    with pytest.raises(ForbiddenError, match="only read, cancel and retry"):
        first.submit({"command": ["a"]})
    following = first.logs(job, follow=True)
    next(following)

    sign_in(page, site, token=client(site, "daemon")[0])
    for each in (page, tab):
        expect(each.locator("#user")).to_have_text("daemon")
    expect(tab.locator("main")).not_to_contain_text("started")
    with pytest.raises(AuthenticationError, match="session has ended"):
        list(following)

    second = sessions_api(page, site)
    page.get_by_role("button", name="Sign out").click()
    for each in (page, tab):
        expect(each.get_by_label("Token")).to_be_visible()
    with pytest.raises(AuthenticationError):
        second.jobs()
    assert page.context.cookies() == []


def test_a_link_works_once_and_a_pasted_token_is_not_kept(site, page):
    token, _ = client(site, "daemon")
    link = site.run("ui", "--no-browser", env={"GANGLINE_TOKEN": token}).stdout.strip()
    assert token not in link
    page.goto(link)
    expect(page.locator("#user")).to_have_text("daemon")
    site.run("token", "revoke", site.json("token", "list")["tokens"][-1]["id"])
    expect(page.locator("#banner")).to_contain_text("revoked")

    page.goto(link)
    expect(page.locator("#banner")).to_contain_text("has been used")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("#banner")).to_contain_text("does not know this token")
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.locator(".map .host")).to_have_count(1)
    assert site.token not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
