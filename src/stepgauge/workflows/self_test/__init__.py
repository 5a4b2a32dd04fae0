"""`doctor --self_test`: stepgauge's own answers, checked against independent ones on the machine that it is on."""
