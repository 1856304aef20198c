package server

import (
	"bytes"
	"slices"
	"testing"

	"github.com/keelq/keelq/internal/frontend/amqp/frame"
	"github.com/keelq/keelq/internal/model/codec"
	"github.com/keelq/keelq/internal/model/message"
	"github.com/keelq/keelq/internal/testkit"
)

// inFrames appends a whole delivery.
func (p *peer) inFrames(out []byte, handle uint32, payload []byte, frameSize uint32) []byte {
	for transfer := p.transfer(handle, nil, nil); len(payload) > 0; {
		out, _, payload = transfer.AppendPart(out, 0, frameSize, nil, payload)
	}
	return out
}

func dataSection(size int) []byte {
	return codec.AppendBinary(codec.AppendDescriptor(nil, codec.DescData), bytes.Repeat([]byte("0123456"), size/7))
}

func TestAMessageMayEndElsewhereThanItsFirstFrameTells(t *testing.T) {
	p := newRig(t).peer()
	to, from := p.producer("Q"), p.consumer("Q", 0)
	large := dataSection(300 << 10)
	p.writeBytes(p.inFrames(nil, to, large[:200<<10], maxFrameSize))
	p.outcome(0, frame.Rejected)

	for i, payload := range [][]byte{
		large,
		slices.Concat(large, dataSection(100<<10)),
		slices.Concat(dataSection(300), large),
		slices.Concat(dataSection(7), large),
	} {
		p.writeBytes(p.inFrames(nil, to, payload, 5000))
		p.outcome(uint32(i+1), frame.Accepted)
		p.credit(from, 1)
		var got []byte
		for more := true; more; {
			part := next[*frame.Transfer](p)
			got, more = append(got, part.Payload...), part.More
		}
		if !bytes.Equal(testkit.Must(message.FromAMQP(got, 0)).Content, payload) {
			t.Errorf("message %d has changed", i+1)
		}
	}
}

func TestAnnouncedSizesLeaveHalfOfTheBudget(t *testing.T) {
	r := newRig(t)
	p, limit := r.peer(), r.server.inbound.limit
	start := codec.AppendBinaryStart(codec.AppendDescriptor(nil, codec.DescData), int(limit/3))
	for range 4 {
		first := p.transfer(p.producer("Q"), start, nil)
		first.More = true
		p.write(first)
	}
	if p.quiet(); r.server.inbound.inUse() > limit/2 {
		t.Errorf("four frames hold %d bytes", r.server.inbound.inUse())
	}
}
