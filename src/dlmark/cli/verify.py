"""Check a receipt against the content and the service's public key, offline."""

import argparse
import json
from pathlib import Path
from typing import Any

from dlmark.cli.terminal import complain, one_line
from dlmark.documents import secret_files
from dlmark.documents.base import decode, read_whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "receipt",
        metavar="RECEIPT",
        type=Path,
        help="a receipt, a list of them, or the service's answer",
    )
    add(
        "content",
        metavar="CONTENT",
        type=Path,
        help="the file that was submitted, or the text as UTF-8",
    )
    add(
        "--public-key",
        metavar="FILE",
        type=Path,
        required=True,
        action="append",
        help="the service's public keys; get them from its operator, never with the receipt",
    )
    add("--json", action="store_true", help="print the signed fields")


def run(options: argparse.Namespace) -> int:
    from dlmark import receipts

    saved, content = map(_read, (options.receipt, options.content))
    public_keys = [
        key
        for path in options.public_key
        for key in receipts.load_public_keys(decode(_read(path)).encode(), f"--public-key {path}")
    ]
    try:
        signed = receipts.verify(saved, content, public_keys)
    except receipts.ReceiptError as error:
        secret = secret_files.kind_of_file(content[: secret_files.HEAD_BYTES], options.content.name)
        complain(f"NOT valid: {error}" + (f"; the content looks like {secret}" if secret else ""))
        return 1
    for receipt in signed:
        if options.json:
            print(json.dumps(receipt))
        else:
            _describe(receipt, options.content)
    return 0


def _describe(receipt: dict[str, Any], content: Path) -> None:
    verdict = receipt["verdict"] + (", in only a part" if receipt.get("partial") else "")
    print(one_line(f"Valid receipt for {content}{_place(receipt)}: {verdict}."))
    if "row" in receipt and "id" not in receipt:
        print("This receipt is of an early kind: in a CSV, its row counts the lines of the file.")
    if unread := receipt.get("unread"):
        print(one_line(f"Not read: {', '.join(unread)}."))
    if skipped := [*receipt.get("skipped", ()), *receipt.get("left_out", ())]:
        print(one_line(f"Left out on purpose: {', '.join(skipped)}."))
    if encoding := receipt.get("guessed_encoding"):
        print(one_line(f"The file was read as {encoding}, which was a guess."))
    if technique := receipt.get("technique"):
        print(one_line(f"Technique: {technique['kind']}, scheme {technique['scheme']}."))
    if untried := receipt.get("keys_not_tried"):
        print(one_line(f"Keys not tried: {', '.join(untried)}."))
    signer = f" with signing key {receipt['signing_key']}" if "signing_key" in receipt else ""
    print(
        one_line(
            f"Signed {receipt['time']} by {receipt['detector']}{signer}, at a false-positive "
            f"rate of {receipt['fpr']:g}."
        )
    )
    print(one_line(receipt["meaning"]))
    if (caveat := receipt.get("caveat")) and caveat not in receipt["meaning"]:
        print(one_line(caveat))


def _place(receipt: dict[str, Any]) -> str:
    names = ("part", "row", "id", "field")
    return "".join(f", {name} {receipt[name]}" for name in names if receipt.get(name) is not None)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return read_whole(file)
