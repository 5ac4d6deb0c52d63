# pragma version 0.4.3
# pragma evm-version paris
"""
@title lakefuse anchor
@license Apache-2.0
@notice Lists of hashes that can only grow. Nobody, the deployer included, can change or remove a record.
"""

# Paris has none of the newer opcodes, so the contract also runs on private chains that lag behind.

struct Claim:
    tree: bytes32
    journal: bytes32
    repo: bytes32
    store: bytes32

struct Record:
    claim: Claim
    time: uint256
    position: uint256

# Marks only help to name the version that differs, so they go in the log, which costs far less than storage.
event Anchored:
    dataset: indexed(bytes32)
    tree: indexed(bytes32)
    marks: Bytes[MARKS_LIMIT]

event Permitted:
    account: indexed(address)
    allowed: bool

MARKS_LIMIT: constant(uint256) = 12 * 2048
PAGE: constant(uint256) = 128

deployer: public(address)
may_anchor: public(HashMap[address, bool])
count: public(HashMap[bytes32, uint256])
held: HashMap[bytes32, HashMap[uint256, Record]]


@deploy
def __init__():
    self.deployer = msg.sender
    self.may_anchor[msg.sender] = True


@external
def permit(account: address, allowed: bool):
    assert msg.sender == self.deployer, "only the deployer may choose who anchors"
    self.may_anchor[account] = allowed
    log Permitted(account=account, allowed=allowed)


@external
def append(dataset: bytes32, claim: Claim, marks: Bytes[MARKS_LIMIT]):
    assert self.may_anchor[msg.sender], "the deployer has not allowed this account to anchor"
    index: uint256 = self.count[dataset]
    self.held[dataset][index] = Record(claim=claim, time=block.timestamp, position=block.number)
    self.count[dataset] = index + 1
    log Anchored(dataset=dataset, tree=claim.tree, marks=marks)


@external
@view
def records(dataset: bytes32, start: uint256) -> DynArray[Record, PAGE]:
    page: DynArray[Record, PAGE] = []
    end: uint256 = self.count[dataset]
    for offset: uint256 in range(PAGE):
        if start + offset >= end:
            break
        page.append(self.held[dataset][start + offset])
    return page
