"""The XML of requests and replies."""

import re
import time
from collections.abc import Mapping
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from starlette.responses import Response

from lakefuse.gateway.bodies import Body
from lakefuse.gateway.errors import S3Error

MAX_XML = 4 << 20
"""Room for 10,000 parts with their checksums, or 1,000 keys of the greatest length."""

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_SPECIAL = re.compile("[&<>\0-\x08\x0b-\x1f]")


class Xml(str):
    """Text that has been escaped already."""


def elements(**fields: object) -> Xml:
    """An element for each field that is not None, and for each item of a list."""
    return Xml(
        "".join(
            f"<{name}>{_text(item)}</{name}>"
            for name, value in fields.items()
            for item in (value if isinstance(value, list) else [value])
            if item is not None
        )
    )


def _text(value: object) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Xml) else escape(value)
    return str(value).lower()


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"&#{ord(found[0])};", text)


def timestamp(time_ns: int) -> str:
    """To the second, as in the header Last-Modified, since clients compare the two."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(time_ns // 10**9))


def reply(root: str, content: Xml, headers: Mapping[str, str] | None = None, status: int = 200) -> Response:
    namespace = "" if root == "Error" else f' xmlns="{_NAMESPACE}"'
    text = f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{namespace}>{content}</{root}>'
    return Response(text.encode(errors="replace"), status, headers, "application/xml")


def parse(body: Body) -> Element:
    """The body's root, with the namespaces taken off the tags."""
    try:
        root: Element = ElementTree.fromstring(body.read(MAX_XML), forbid_dtd=True)
    except (ParseError, DefusedXmlException, LookupError, ValueError) as error:
        raise S3Error("MalformedXML", f"the body is not the XML that this request takes: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root
