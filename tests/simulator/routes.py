"""The API's operations, with the refusals that the real one is known to give."""

import base64
import hashlib
import re
from dataclasses import dataclass
from urllib.parse import urlencode

from simulator import catalogue

_IDS = {401: "unauthorized", 403: "forbidden", 404: "not_found", 422: "unprocessable_entity", 429: "too_many_requests"}
_TAG = r"[a-zA-Z0-9_:-]{1,255}"
CLEANUP_SCOPES = {"droplet:delete", "droplet:read", "regions:read", "sizes:read", "actions:read", "image:read"}


def refusal_body(status, message):
    return {"id": _IDS.get(status, "server_error"), "message": message}


class Refusal(Exception):
    def __init__(self, status, message="The resource you were accessing could not be found.", body=None):
        self.status, self.body = status, body or refusal_body(status, message)


@dataclass
class Request:
    cloud: object
    token: str | None
    path: str
    query: dict
    body: dict | None
    user_agent: str | None

    @property
    def team(self):
        return self.cloud.team_of(self.token)

    def needs(self, scope):
        scopes = self.cloud.scopes.get(self.token)
        if scopes is not None and scope not in scopes:
            raise Refusal(403, "You are not authorized to perform this operation")

    def droplet(self, droplet_id):
        if int(droplet_id) < 1:  # the specification's minimum. What the real API answers is not known
            raise Refusal(403, "You are not authorized to perform this operation")
        droplet = self.cloud.droplets.get(int(droplet_id))
        if droplet is None or droplet.team != self.team or not droplet.is_visible():
            raise Refusal(404)
        return droplet

    def page(self, key, items):
        size = min(int(self.query.get("per_page", 20)), 200, self.cloud.faults.page_size)
        number, last = int(self.query.get("page", 1)), max(1, -(-len(items) // size))
        numbers = ({"first": 1, "prev": number - 1} if number > 1 else {}) | (
            {"next": number + 1, "last": last} if number < last else {}
        )
        pages = {
            name: f"{self.cloud.url}{self.path}?{urlencode({**self.query, 'page': n})}" for name, n in numbers.items()
        }
        links = {"links": {"pages": pages}} if pages else {}
        return 200, {key: items[(number - 1) * size : number * size], **links, "meta": {"total": len(items)}}


def account(request):
    team = {"uuid": f"uuid-{request.team}", "name": request.team}
    limits = {"droplet_limit": request.cloud.faults.droplet_limit, "floating_ip_limit": 3}
    state = {"status": request.cloud.account_status, "status_message": "", "email_verified": True}
    return 200, {"account": {"uuid": "user", "email": "owner@example.org", "team": team, **limits, **state}}


def sizes(request):
    return request.page("sizes", [request.cloud.size_json(slug) for slug in catalogue.SIZES])


def regions(request):
    return request.page("regions", [request.cloud.region_json(slug) for slug in catalogue.REGIONS])


def add_key(request):
    digest = hashlib.md5(base64.b64decode(request.body["public_key"].split()[1]), usedforsecurity=False).digest()
    if _key(request, digest.hex(":")):
        raise Refusal(422, "SSH Key is already in use on your account")
    key = {"id": request.cloud.new_id(), "fingerprint": digest.hex(":")}
    key |= {name: request.body[name] for name in ("name", "public_key")}
    request.cloud.keys.append((request.team, request.cloud.now(), key))
    return 201, {"ssh_key": key}


def _key(request, name, older_than_s=0):
    known = (
        key
        for team, added, key in request.cloud.keys
        if team == request.team and request.cloud.now() - added >= older_than_s
    )
    return next((key for key in known if str(name) in (str(key["id"]), key["fingerprint"])), None)


def get_key(request, name):
    if key := _key(request, name):
        return 200, {"ssh_key": key}
    raise Refusal(404)


def create(request):
    cloud, body = request.cloud, request.body
    keys = [_key(request, name, cloud.faults.key_delay_s) for name in body.get("ssh_keys") or []]
    live = [droplet for droplet in cloud.live() if droplet.team == request.team]
    is_gpu, user_data = body["size"].startswith("gpu-"), body.get("user_data") or ""
    for is_wrong, message in (
        (
            not re.fullmatch(r"[a-zA-Z0-9.-]{0,254}[a-zA-Z0-9]", body["name"]),
            "Only valid hostname characters are allowed.",
        ),
        (not all(re.fullmatch(_TAG, tag) for tag in body.get("tags") or []), "A tag has invalid characters."),
        (len(user_data.encode()) > 64 << 10 or not user_data.isascii(), "The user data is not valid."),
        (body["image"] not in catalogue.IMAGES, "You specified an invalid image for Droplet creation."),
        (body["region"] in cloud.faults.regions_without_image, "The image you selected is not available."),
        (not keys, "The image for this droplet does not use root passwords, please use an SSH key."),
        (None in keys, f"{body.get('ssh_keys')} are invalid key identifiers for Droplet creation."),
        (body["size"] not in catalogue.SIZES, "This size is unavailable."),
        (body["region"] in catalogue.CLOSED_REGIONS, "Region is not available"),
        (len(live) >= cloud.faults.droplet_limit, "creating this/these droplet(s) will exceed your droplet limit"),
        (
            is_gpu and sum(d.is_gpu for d in live) >= cloud.faults.gpu_limit,
            "creating this droplet will exceed your GPU limit",
        ),
        (body["region"] not in cloud.stock.get(body["size"], ()), "Size is not available in this region."),
    ):
        if is_wrong:
            raise Refusal(422, message)
    droplet = cloud.add(body, request.team, [key["public_key"] for key in keys])
    link = {"id": droplet.action_id, "rel": "create", "href": f"{cloud.url}/v2/actions/{droplet.action_id}"}
    return 202, {"droplet": droplet.to_json(), "links": {"actions": [link]}}


def droplets(request):
    query = request.query
    found = [droplet for droplet in request.cloud.live() if droplet.team == request.team and droplet.is_visible()]
    if "tag_name" in query:
        request.needs("tag:read")
        if query.keys() & {"type", "name"}:
            raise Refusal(422, "tag_name cannot be combined with name or type.")
        omits = request.cloud.faults.tag_listing_omits_gpus
        found = [droplet for droplet in found if query["tag_name"] in droplet.tags and not (omits and droplet.is_gpu)]
    else:
        found = [droplet for droplet in found if droplet.is_gpu == (query.get("type") == "gpus")]
    return request.page("droplets", [droplet.to_json() for droplet in found])


def get_droplet(request, droplet_id):
    return 200, {"droplet": request.droplet(droplet_id).to_json()}


def delete(request, droplet_id):
    droplet, faults = request.droplet(droplet_id), request.cloud.faults
    if droplet.status == "new" or droplet.delete_accepted_at or faults.locked_deletes > 0:
        faults.locked_deletes -= droplet.status != "new" and faults.locked_deletes > 0
        raise Refusal(422, "Droplet already has a pending event.")
    droplet.accept_delete(request.token, request.user_agent)
    return 204, None


def act(request, droplet_id):
    droplet = request.droplet(droplet_id)
    if request.body["type"] not in ("power_off", "shutdown"):
        raise Refusal(422, "The simulator knows only power_off and shutdown.")
    droplet.power_off()
    return 201, {"action": {**droplet.action_json(), "type": request.body["type"], "status": "completed"}}


def action(request, action_id):
    for droplet in request.cloud.droplets.values():
        if droplet.action_id == int(action_id) and droplet.team == request.team:
            return 200, {"action": droplet.action_json()}
    raise Refusal(404)


def add_tag(request):
    name = request.body["name"]
    if not re.fullmatch(_TAG, name):
        raise Refusal(400, body={"error": "not a valid tag", "messages": None, "root_causes": []})
    request.cloud.tags.add((request.team, name))
    return 201, {"tag": {"name": name, "resources": {"count": 0}}}


def tag_resources(request, name):
    request.needs("droplet:update")
    if (request.team, name) not in request.cloud.tags:
        raise Refusal(404)
    for resource in request.body["resources"]:
        droplet = request.droplet(resource["resource_id"])
        droplet.tags += [name] * (name not in droplet.tags)
    return 204, None


def delete_tag(request, name):
    if (request.team, name) not in request.cloud.tags:
        raise Refusal(404)
    request.cloud.tags.remove((request.team, name))
    for droplet in request.cloud.live():
        droplet.tags = [tag for tag in droplet.tags if tag != name or droplet.team != request.team]
    return 204, None


ROUTES = (
    ("GET", "account", "account:read", account),
    ("GET", "sizes", "sizes:read", sizes),
    ("GET", "regions", "regions:read", regions),
    ("POST", "account/keys", "ssh_key:create", add_key),
    ("GET", "account/keys/([^/]+)", "ssh_key:read", get_key),
    ("POST", "droplets", "droplet:create", create),
    ("GET", "droplets", "droplet:read", droplets),
    ("GET", r"droplets/(\d+)", "droplet:read", get_droplet),
    ("DELETE", r"droplets/(\d+)", "droplet:delete", delete),
    ("POST", r"droplets/(\d+)/actions", "droplet:update", act),
    ("GET", r"actions/(\d+)", "actions:read", action),
    ("POST", "tags", "tag:create", add_tag),
    ("POST", "tags/([^/]+)/resources", "tag:create", tag_resources),
    ("DELETE", "tags/([^/]+)", "tag:delete", delete_tag),
)
