// Package accounts looks users up in the system's database.
package accounts

import (
	"math"
	"os/user"
	"strconv"
	"strings"
)

// ParseID reads a user's or a group's number.
func ParseID(text string) (id uint32, ok bool) {
	number, err := strconv.ParseUint(text, 10, 32)
	return uint32(number), err == nil && number != math.MaxUint32
}

// Groups returns the groups that list a user. A user who cannot be looked up has none.
func Groups(uid uint32) (groups []uint32) {
	account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return nil
	}
	ids, _ := account.GroupIds()
	for _, text := range ids {
		if gid, ok := ParseID(text); ok {
			groups = append(groups, gid)
		}
	}
	return groups
}

// NoGroup is the group of a user whom the system does not know.
const NoGroup = 65534

// ParseIDs parses ids that are separated by commas.
func ParseIDs(text string) (ids []uint32, ok bool) {
	for field := range strings.SplitSeq(text, ",") {
		id, ok := ParseID(field)
		if !ok {
			return nil, false
		}
		ids = append(ids, id)
	}
	return ids, true
}
