package link

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A poller reports which files are ready, for as long as they are.
type poller struct {
	fd     int
	events [256]unix.EpollEvent
}

func (p *poller) open() (err error) {
	p.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return err
}

func (p *poller) watch(fd int, was, now interest) error {
	event, op := unix.EpollEvent{Fd: int32(fd)}, unix.EPOLL_CTL_MOD
	if now.read {
		event.Events |= unix.EPOLLIN
	}
	if now.write {
		event.Events |= unix.EPOLLOUT
	}
	switch (interest{}) {
	case was:
		op = unix.EPOLL_CTL_ADD
	case now: // or a hang-up would be reported without end
		op = unix.EPOLL_CTL_DEL
	}
	return unix.EpollCtl(p.fd, op, fd, &event)
}

func (p *poller) wait(block bool, ready func(fd int, is interest)) {
	found, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events[0])), uintptr(len(p.events)), 0, 0, 0)
	n := int(found)
	if block && (n == 0 || errno != 0) {
		n, _ = unix.EpollWait(p.fd, p.events[:], -1) // it fails only when a signal interrupts it
	} else if errno != 0 {
		n = 0
	}
	for _, e := range p.events[:max(0, n)] {
		const failed = unix.EPOLLERR | unix.EPOLLHUP
		ready(int(e.Fd), interest{read: e.Events&(unix.EPOLLIN|failed) != 0, write: e.Events&(unix.EPOLLOUT|failed) != 0})
	}
}

// These calls never block, so they need not tell Go's scheduler. Telling it wakes its
// monitor thread, and the switches cost more than the calls do.

func receive(fd int, b []byte) (int, error) { return transfer(unix.SYS_RECVFROM, fd, b, 0) }

func transmit(fd int, b []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL)
}

func transfer(call uintptr, fd int, b []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
