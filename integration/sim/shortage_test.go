package sim

import (
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// runOut is fillDisks for the resources other than space. Inodes run out with none to spare, or with a few
// more than those at which a node counts as full.
func (m *nemesis) runOut() {
	resource := pick(m.dice, disk.Inodes, disk.Quota, disk.Descriptors, disk.Memory)
	spare := pick[uint64](m.dice, 0, 20, 52)
	if resource == disk.Quota {
		spare <<= 12
	}
	for _, n := range pick(m.dice, []*node{m.anyNode()}, m.nodes) {
		n.change(func() {
			if d := n.disk; d != nil {
				d.RunOut(resource, spare)
				m.undoLater(resource.String()+" run out on "+n.name, d.Replenish)
			}
		})
	}
}
