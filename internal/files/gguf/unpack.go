package gguf

import (
	"encoding/binary"
	"math"

	"github.com/cleave/cleave/internal/files/checkpoint"
)

const eachByte = 0x0101010101010101

func half(data []byte) float32 { return checkpoint.Half(binary.LittleEndian.Uint16(data)) }

// setBits gives each code so many bits of the byte in its place, from bit `shift` on. Both lengths are multiples of 8.
func setBits(codes, data []byte, shift, count int) {
	mask := (uint64(1)<<count - 1) * eachByte
	for i := 0; i < len(codes); i += 8 {
		binary.LittleEndian.PutUint64(codes[i:], binary.LittleEndian.Uint64(data[i:])>>shift&mask)
	}
}

// addBits is setBits for the bits of a code from bit `at` on.
func addBits(codes, data []byte, shift, count, at int) {
	mask := (uint64(1)<<count - 1) * eachByte
	for i := 0; i < len(codes); i += 8 {
		binary.LittleEndian.PutUint64(codes[i:], binary.LittleEndian.Uint64(codes[i:])|binary.LittleEndian.Uint64(data[i:])>>shift&mask<<at)
	}
}

// spread takes codes from runs of bytes: first the lowest bits of a whole run, then its next bits, and so on.
func spread(codes, data []byte, bits, run int) {
	for ; len(codes) > 0; data = data[run:] {
		for shift := 0; shift < 8; shift, codes = shift+bits, codes[run:] {
			setBits(codes[:run], data, shift, bits)
		}
	}
}

// addFifthBits takes one bit for each of 32 codes, in order.
func addFifthBits(codes, data []byte) {
	for i := range codes {
		codes[i] |= data[i/8] >> (i % 8) & 1 << 4
	}
}

func unpackQ80(group, codes []byte, grid *Grid) {
	grid.Scale = half(group)
	for i := 0; i < len(codes); i += 8 {
		binary.LittleEndian.PutUint64(codes[i:], binary.LittleEndian.Uint64(group[2+i:])^0x80*eachByte)
	}
}

func unpackQ40(group, codes []byte, grid *Grid) {
	grid.Scale, grid.ScaleFactors[0] = half(group), 1
	spread(codes, group[2:], 4, 16)
}

func unpackMXFP4(group, codes []byte, grid *Grid) {
	grid.Scale = math.Float32frombits(max(uint32(group[0])<<23, 1<<22))
	spread(codes, group[1:], 4, 16)
}

func unpackQ41(group, codes []byte, grid *Grid) {
	grid.Scale, grid.Offset, grid.ScaleFactors[0], grid.OffsetFactors[0] = half(group), half(group[2:]), 1, -1
	spread(codes, group[len(group)-16:], 4, 16)
}

func unpackQ50(group, codes []byte, grid *Grid) {
	grid.Scale, grid.Offset, grid.ScaleFactors[0], grid.OffsetFactors[0] = half(group), half(group), 1, 16
	spread(codes, group[6:], 4, 16)
	addFifthBits(codes, group[2:])
}

func unpackQ51(group, codes []byte, grid *Grid) {
	unpackQ41(group, codes, grid)
	addFifthBits(codes, group[4:])
}

func unpackQ2K(group, codes []byte, grid *Grid) {
	grid.Scale, grid.Offset = half(group[80:]), half(group[82:])
	for b, factors := range group[:16] {
		grid.ScaleFactors[b], grid.OffsetFactors[b] = int8(factors&15), int8(factors>>4)
	}
	spread(codes, group[16:], 2, 32)
}

// unpackQ3K turns the zero point of 4 into an offset.
func unpackQ3K(group, codes []byte, grid *Grid) {
	grid.Scale, grid.Offset = half(group[108:]), half(group[108:])
	for b := range 16 {
		factor := int8(group[96+b%8]>>(b/8*4)&15|group[104+b%4]>>(b/4*2)&3<<4) - 32
		grid.ScaleFactors[b], grid.OffsetFactors[b] = factor, 4*factor
	}
	spread(codes, group[32:], 2, 32)
	for run := range 8 {
		addBits(codes[32*run:][:32], group, run, 1, 2)
	}
}

func unpackQ4K(group, codes []byte, grid *Grid) {
	grid.Scale, grid.Offset = half(group), half(group[2:])
	for b := range 4 {
		scale, offset, both := group[4+b], group[8+b], group[12+b]
		grid.ScaleFactors[b], grid.ScaleFactors[b+4] = int8(scale&63), int8(both&15|scale>>6<<4)
		grid.OffsetFactors[b], grid.OffsetFactors[b+4] = int8(offset&63), int8(both>>4|offset>>6<<4)
	}
	spread(codes, group[len(group)-128:], 4, 32)
}

func unpackQ5K(group, codes []byte, grid *Grid) {
	unpackQ4K(group, codes, grid)
	for run := range 8 {
		addBits(codes[32*run:][:32], group[16:], run, 1, 4)
	}
}

func unpackQ6K(group, codes []byte, grid *Grid) {
	grid.Scale = half(group[208:])
	for b, factor := range group[192:208] {
		grid.ScaleFactors[b] = int8(factor)
	}
	spread(codes, group, 4, 64)
	for run := range 8 {
		addBits(codes[32*run:][:32], group[128+run/4*32:], run%4*2, 2, 4)
	}
}

func unpackIQ4XS(group, codes []byte, grid *Grid) {
	grid.Scale = half(group)
	for b := range 8 {
		grid.ScaleFactors[b] = int8(group[4+b/2]>>(b%2*4)&15|group[2+b/4]>>(b%4*2)&3<<4) - 32
	}
	spread(codes, group[8:], 4, 16)
}
