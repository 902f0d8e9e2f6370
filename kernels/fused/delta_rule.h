#pragma once

#include "kernels/fused/delta_chunk.h"

// The fused kernels of kernels/deltanet/chunked_delta_rule.h, which has the formulas. All but the
// scan give each team a chunk of one key head at a time.
namespace braid::fused {

struct DeltaPrepare {
  DeltaOperands in;
  DeltaRecurrence forward;
  const Element* gradient;  // of the output. If not null, the reverse recurrence is prepared too
  DeltaRecurrence reverse;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    for (auto task = static_cast<int>(team); task < in.tasks; task += in.teams) {
      const DeltaChunk<L> chunk(lane, in, team, task);
      chunk.load_keys();
      chunk.multiply_keys();
      if (gradient != nullptr) chunk.load_queries();
      chunk.for_value_heads([&](int head) {
        chunk.load_gates(head);
        prepare_forward(chunk, head);
        if (gradient != nullptr) prepare_reverse(chunk, head);
      });
    }
  }

  template <class L>
  BRAID_HOST_DEVICE void prepare_forward(const DeltaChunk<L>& c, int head) const {
    const int size = c.size;
    c.invert();
    if (c.lane.is_leader()) forward.decay[c.slot(head)] = c.gamma[size - 1];
    const Tile write = c.tile_of(forward.write, head, size, in.key_width);
    for_cells(c.lane, size, in.key_width, [&](int i, int j) {
      write(i, j) = c.w[i] * c.k(i, j);
      c.x(i, j) = -c.beta[i] * c.gamma[i] * c.k(i, j);
    });
    const Tile read = c.tile_of(forward.read, head, size, in.key_width);
    multiply(c.lane, {read, c.t, c.x, size, in.key_width, size});

    c.load(c.x, in.qkv, c.value_columns(head));
    for_cells(c.lane, size, in.value_width, [&](int i, int j) { c.x(i, j) *= c.beta[i]; });
    multiply(c.lane, {c.updates_of(forward, head), c.t, c.x, size, in.value_width, size});
  }

  template <class L>
  BRAID_HOST_DEVICE void prepare_reverse(const DeltaChunk<L>& c, int head) const {
    const int width = in.value_width;
    c.mask_scores();
    c.load(c.x, gradient, c.output_columns(head));
    multiply(c.lane, {c.updates_of(reverse, head), c.a.transposed(), c.x, c.size, width, c.size});
    for_cells(c.lane, c.size, width, [&](int i, int j) { c.x(i, j) *= c.gamma[i]; });
    multiply(c.lane,
             {c.state_of(reverse, head), c.q.transposed(), c.x, in.key_width, width, c.size});
  }
};

// A team carries `slab` columns of one head's state through the chunks.
struct DeltaScan {
  DeltaRecurrence all;  // null updates are zero; null states add nothing
  float* carried;       // [heads, key_width, width]: the initial state, and then the final one
  float* scratch;       // [heads, chunk, width]
  int chunk;
  int chunks;
  int key_width;
  int width;
  int slab;
  bool is_reversed;
  bool records;  // into all.updates and all.states, which it then has

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    const int64_t head = team / (width / slab);
    const int64_t column = team % (width / slab) * slab;
    const auto slab_of = [&](float* tensor, int64_t slot, int rows) {
      return Tile{tensor + slot * rows * width + column, width};
    };
    const bool has_updates = records || all.updates != nullptr;
    const bool has_states = records || all.states != nullptr;
    const Tile state = slab_of(carried, head, key_width);
    for (int n = 0; n < chunks; ++n) {
      const int64_t slot = head * chunks + (is_reversed ? chunks - 1 - n : n);
      const Tile updates =
          records ? slab_of(all.updates, slot, chunk) : slab_of(scratch, head, chunk);
      if (!records && has_updates) {
        const Tile given = slab_of(all.updates, slot, chunk);
        for_cells(lane, chunk, slab, [&](int i, int j) { updates(i, j) = given(i, j); });
      }
      const Tile read{all.read + slot * chunk * key_width, key_width};
      multiply(lane, {updates, read, state, chunk, slab, key_width, has_updates});
      decay(lane, state, has_states ? slab_of(all.states, slot, key_width) : state, has_states,
            all.decay[slot]);
      const Tile write{all.write + slot * chunk * key_width, key_width};
      multiply(lane, {state, write.transposed(), updates, key_width, slab, chunk, true});
    }
  }

  template <class L>
  BRAID_HOST_DEVICE void decay(const L& lane, Tile state, Tile stored, bool has_states,
                               float factor) const {
    using Wide = Lane<float, kWidePack, SingleLaneTeam>;
    const bool adds = is_reversed && has_states;
    for_cells<kWidePack>(lane, key_width, slab, [&](int i, int j) {
      const Wide::Floats before = Wide::load(state.row(i), j);
      const Wide::Floats addend = adds ? Wide::load(stored.row(i), j) : Wide::Floats{};
      if (records) Wide::store(stored.row(i), j, [&](int k) { return before[k]; });
      Wide::store(state.row(i), j, [&](int k) { return factor * before[k] + addend[k]; });
    });
  }
};

struct DeltaOutput {
  DeltaOperands in;
  DeltaRecurrence forward;
  Element* output;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    const int width = in.value_width;
    for (auto task = static_cast<int>(team); task < in.tasks; task += in.teams) {
      const DeltaChunk<L> c(lane, in, team, task);
      c.load_keys();
      c.load_queries();
      c.for_value_heads([&](int head) {
        c.load_gates(head);
        c.mask_scores();
        multiply(lane, {c.x, c.q, c.state_of(forward, head), c.size, width, in.key_width});
        for_cells(lane, c.size, width, [&](int i, int j) { c.x(i, j) *= c.gamma[i]; });
        multiply(lane, {c.x, c.a, c.updates_of(forward, head), c.size, width, c.size, true});
        c.store(output, c.output_columns(head), [&](int i, int j) { return c.x(i, j); });
      });
    }
  }
};

struct DeltaGradients {
  DeltaOperands in;
  DeltaRecurrence forward;
  DeltaRecurrence reverse;
  const Element* gradient;
  Element* of_qkv;
  float* of_log_decay;
  float* of_beta;

  template <class L>
  struct Chunk : DeltaChunk<L> {
    using DeltaChunk<L>::DeltaChunk;

    Tile dq = this->wide(3);
    Tile dk = this->wide(4);
    Tile d_out = this->wide(5);
    Tile dx = this->wide(6);
    Tile d_qk = this->square(5);
    Tile d_kk = this->square(6);       // before its rows are multiplied by beta
    float* d_gamma = this->vector(5);  // these two are with respect to the logarithms
    float* d_w = this->vector(6);
    float* d_beta = this->vector(7);
  };

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    for (auto task = static_cast<int>(team); task < in.tasks; task += in.teams) {
      const Chunk<L> c(lane, in, team, task);
      c.load_keys();
      c.multiply_keys();
      c.load_queries();
      for_cells(lane, c.size, in.key_width, [&](int i, int j) { c.dq(i, j) = c.dk(i, j) = 0; });
      c.for_value_heads([&](int head) {
        c.load_gates(head);
        through_values(c, head);
        through_states(c, head);
        through_scores(c, head);
        store_gates(c, head);
      });
      through_norm(c, c.query_columns(), c.q, c.dq, c.query_scales, c.query_length());
      through_norm(c, c.key_columns(), c.k, c.dk, c.key_scales, 1);
    }
  }

  template <class L>
  BRAID_HOST_DEVICE void through_values(const Chunk<L>& c, int head) const {
    const int width = in.value_width;
    c.invert();
    multiply(c.lane, {c.dx, c.t.transposed(), c.updates_of(reverse, head), c.size, width, c.size});
    c.store(of_qkv, c.value_columns(head), [&](int i, int j) { return c.beta[i] * c.dx(i, j); });
    c.load(c.x, in.qkv, c.value_columns(head));
    for_each_index(c.lane, c.size,
                   [&](int i) { c.d_beta[i] = dot(c.dx.row(i), c.x.row(i), width); });
  }

  // Where the queries and the keys read the chunk's first state, and the keys write its last.
  template <class L>
  BRAID_HOST_DEVICE void through_states(const Chunk<L>& c, int head) const {
    const int width = in.key_width;
    const auto times = [&](Tile rows, Tile state) {
      multiply(c.lane, {c.x, rows, state.transposed(), c.size, width, in.value_width});
    };
    const auto add_to = [&](Tile sums, auto factor) {
      for_cells(c.lane, c.size, width, [&](int i, int j) { sums(i, j) += factor(i) * c.x(i, j); });
    };
    const auto dot_with = [&](Tile rows, int i) { return dot(rows.row(i), c.x.row(i), width); };

    c.load(c.d_out, gradient, c.output_columns(head));
    times(c.d_out, c.state_of(forward, head));
    for_each_index(c.lane, c.size, [&](int i) { c.d_gamma[i] = c.gamma[i] * dot_with(c.q, i); });
    add_to(c.dq, [&](int i) { return c.gamma[i]; });

    times(c.dx, c.state_of(forward, head));
    for_each_index(c.lane, c.size, [&](int i) {
      const float recalled = c.gamma[i] * dot_with(c.k, i);
      c.d_beta[i] -= recalled;
      c.d_gamma[i] -= c.beta[i] * recalled;
    });
    add_to(c.dk, [&](int i) { return -c.beta[i] * c.gamma[i]; });

    times(c.updates_of(forward, head), c.state_of(reverse, head));
    for_each_index(c.lane, c.size, [&](int i) { c.d_w[i] = c.w[i] * dot_with(c.k, i); });
    add_to(c.dk, [&](int i) { return c.w[i]; });
  }

  // Leaves in `a` the gradient with respect to the logarithms of d.
  template <class L>
  BRAID_HOST_DEVICE void through_scores(const Chunk<L>& c, int head) const {
    const int size = c.size;
    const Tile updates = c.updates_of(forward, head).transposed();
    multiply(c.lane, {c.d_qk, c.d_out, updates, size, size, in.value_width});
    multiply(c.lane, {c.d_kk, c.dx, updates, size, size, in.value_width});
    for_cells(c.lane, size, size, [&](int i, int j) {
      c.d_qk(i, j) *= c.d(i, j);
      c.d_kk(i, j) *= c.d(i, j) * (j < i ? -1.0F : 0.0F);
      c.a(i, j) = c.d_qk(i, j) * c.qk(i, j) + c.beta[i] * c.d_kk(i, j) * c.kk(i, j);
    });
    for_each_index(c.lane, size, [&](int i) {
      c.d_beta[i] += dot(c.d_kk.row(i), c.kk.row(i), size);
      c.a(size - 1, i) += c.d_w[i];
    });
    for_cells(c.lane, size, size, [&](int i, int j) {
      c.t(i, j) = c.beta[i] * c.d_kk(i, j) + c.beta[j] * c.d_kk(j, i);
    });
    multiply(c.lane, {c.dq, c.d_qk, c.k, size, in.key_width, size, true});
    multiply(c.lane, {c.dk, c.d_qk.transposed(), c.q, size, in.key_width, size, true});
    multiply(c.lane, {c.dk, c.t, c.k, size, in.key_width, size, true});
  }

  // A token's decay is a factor of every later gamma, and of each d(i, j) with j < token <= i.
  template <class L>
  BRAID_HOST_DEVICE void store_gates(const Chunk<L>& c, int head) const {
    const int last = c.size - 1;
    const Tile state = c.state_of(forward, head);
    const Tile of_next = c.state_of(reverse, head);
    float partial = 0;
    for (int i = c.lane.team.index(); i < in.key_width; i += c.lane.team.size())
      partial += dot(state.row(i), of_next.row(i), in.value_width);
    const float of_carried = c.gamma[last] * c.lane.team.sum(partial);

    for_cells_in_order(c.lane, last, c.size,
                       [&](int n, int j) { c.a(last - n - 1, j) += c.a(last - n, j); });
    for_each_index(c.lane, c.tokens, [&](int token) {
      float sum = of_carried;
      for (int j = 0; j < token; ++j) sum += c.a(token, j);
      for (int i = token; i <= last; ++i) sum += c.d_gamma[i];
      of_log_decay[c.gate_at(token, head)] = sum;
      of_beta[c.gate_at(token, head)] = c.d_beta[token];
    });
  }

  // Backward through load_normalized(), from `dy`.
  template <class L>
  BRAID_HOST_DEVICE void through_norm(const Chunk<L>& c, DeltaChunk<L>::Head columns, Tile y,
                                      Tile dy, const float* scales, float length) const {
    float* const slopes = c.alpha;
    for_each_index(c.lane, c.size, [&](int i) {
      slopes[i] = dot(y.row(i), dy.row(i), columns.width) / (length * length);
    });
    c.store(of_qkv, columns,
            [&](int i, int j) { return scales[i] * (dy(i, j) - y(i, j) * slopes[i]); });
  }
};

}  // namespace braid::fused
