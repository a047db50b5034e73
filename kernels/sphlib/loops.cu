// The hot loops of SPH, one thread to a particle. cpu.py has the same equations in NumPy.
// Inputs hold n particles, of which the first `owned` get results. The rest are the halo.

#define GEOMETRY i64 owned, i64 n, double box, const double* position, const double* support
#define NEIGHBOR_LOOP GEOMETRY, const i64* first, const int* index, double mass
#define CELLS GEOMETRY, const i64* keys, const int* order

constexpr int KEY_BITS = 21;
constexpr double PI = 3.141592653589793;

struct Vec { double x, y, z; };
struct Symmetric { Vec x, y, z; };

__device__ inline Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline Vec operator*(double s, Vec a) { return {s * a.x, s * a.y, s * a.z}; }
__device__ inline void operator+=(Vec& a, Vec b) { a = a + b; }
__device__ inline double dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline Vec cross(Vec a, Vec b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
__device__ inline Vec operator*(Symmetric m, Vec a) {
    return {dot(m.x, a), dot(m.y, a), dot(m.z, a)};
}

__device__ inline Vec load(const double* field, i64 n, i64 i) {
    return {field[i], field[n + i], field[2 * n + i]};
}
__device__ inline void store(double* field, i64 n, i64 i, Vec a) {
    field[i] = a.x, field[n + i] = a.y, field[2 * n + i] = a.z;
}
__device__ inline Symmetric load_symmetric(const double* field, i64 n, i64 i) {
    Vec x = load(field, n, i);
    double yy = field[4 * n + i], yz = field[5 * n + i], zz = field[8 * n + i];
    return {x, {x.y, yy, yz}, {x.z, yz, zz}};
}

__device__ inline Vec nearest_image(Vec gap, double box) {
    Vec boxes = (1 / box) * gap;
    return gap - box * Vec{rint(boxes.x), rint(boxes.y), rint(boxes.z)};
}

__device__ inline double wendland(double distance, double support) {
    double inverse = 1 / support, q = distance * inverse, falloff = (1 - q) * (1 - q);
    return 21 / (2 * PI) * inverse * inverse * inverse * falloff * falloff * (1 + 4 * q);
}

__device__ inline i64 spread_bits(i64 bits) {
    bits = (bits | bits << 32) & 0x001F00000000FFFF;
    bits = (bits | bits << 16) & 0x001F0000FF0000FF;
    bits = (bits | bits << 8) & 0x100F00F00F00F00F;
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3;
    return (bits | bits << 2) & 0x1249249249249249;
}

__device__ inline i64 first_at_least(const i64* keys, i64 n, i64 key) {
    i64 low = 0, high = n;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (keys[middle] < key) low = middle + 1; else high = middle;
    }
    return low;
}

// Each particle picks the level of cells whose edge is between a half and all of its support, so
// that the candidates per neighbour are bounded however the density varies. A cell of any level
// is a run of the sorted Morton keys.
__device__ i64 search(CELLS, i64 i, int* found) {
    double radius = support[i];
    int level = (int)fmin(ceil(log2(box / radius)), (double)KEY_BITS);
    int cells = 1 << level, shift = 3 * (KEY_BITS - level);
    Vec here = load(position, n, i), at = (cells / box) * here;
    double reach = radius * cells / box;
    i64 count = 0;
    for (int x = (int)floor(at.x - reach); x <= at.x + reach; x++)
    for (int y = (int)floor(at.y - reach); y <= at.y + reach; y++)
    for (int z = (int)floor(at.z - reach); z <= at.z + reach; z++) {
        int wrap = cells - 1;
        i64 cell = spread_bits(x & wrap) << 2 | spread_bits(y & wrap) << 1 | spread_bits(z & wrap);
        for (i64 k = first_at_least(keys, n, cell << shift); k < n && keys[k] >> shift == cell; k++) {
            int j = order[k];
            Vec gap = nearest_image(load(position, n, j) - here, box);
            if (j == i || dot(gap, gap) >= radius * radius) continue;
            if (found) found[count] = j;
            count++;
        }
    }
    return count;
}

KERNEL count_neighbors(CELLS, i64* counts) {
    i64 i = thread_index();
    if (i < owned) counts[i] = search(owned, n, box, position, support, keys, order, i, nullptr);
}

KERNEL list_neighbors(CELLS, const i64* first, int* index) {
    i64 i = thread_index();
    if (i < owned) search(owned, n, box, position, support, keys, order, i, index + first[i]);
}

KERNEL sum_density(NEIGHBOR_LOOP, double* density) {
    i64 i = thread_index();
    if (i >= owned) return;
    Vec here = load(position, n, i);
    double radius = support[i], weight = wendland(0, radius);
    for (i64 k = first[i]; k < first[i + 1]; k++) {
        Vec gap = nearest_image(load(position, n, index[k]) - here, box);
        weight += wendland(sqrt(dot(gap, gap)), radius);
    }
    density[i] = mass * weight;
}

KERNEL velocity_derivatives(NEIGHBOR_LOOP, double spread_floor, const double* velocity,
                            const double* density, double* iad, double* divergence, double* curl) {
    i64 i = thread_index();
    if (i >= owned) return;
    Vec here = load(position, n, i), own_velocity = load(velocity, n, i), u = {}, v = {}, w = {};
    double radius = support[i], least = spread_floor * radius * radius;
    Symmetric spread = {{least, 0, 0}, {0, least, 0}, {0, 0, least}};
    for (i64 k = first[i]; k < first[i + 1]; k++) {
        int j = index[k];
        Vec gap = nearest_image(load(position, n, j) - here, box);
        Vec weighted = wendland(sqrt(dot(gap, gap)), radius) * mass / density[j] * gap;
        Vec relative = load(velocity, n, j) - own_velocity;
        spread.x += gap.x * weighted, spread.y += gap.y * weighted, spread.z += gap.z * weighted;
        u += relative.x * weighted, v += relative.y * weighted, w += relative.z * weighted;
    }
    double scale = 1 / dot(spread.x, cross(spread.y, spread.z));
    Symmetric inverse = {scale * cross(spread.y, spread.z), scale * cross(spread.z, spread.x),
                         scale * cross(spread.x, spread.y)};
    store(iad, owned, i, inverse.x);
    store(iad + 3 * owned, owned, i, inverse.y);
    store(iad + 6 * owned, owned, i, inverse.z);
    Vec du = inverse * u, dv = inverse * v, dw = inverse * w;
    divergence[i] = du.x + dv.y + dw.z;
    store(curl, owned, i, {dw.y - dv.z, du.z - dw.x, dv.x - du.y});
}

KERNEL momentum_energy(NEIGHBOR_LOOP, double alpha, const double* velocity, const double* density,
                       const double* pressure, const double* sound_speed, const double* limiter,
                       const double* iad, double* acceleration, double* heating) {
    i64 i = thread_index();
    if (i >= owned) return;
    Vec here = load(position, n, i), own_velocity = load(velocity, n, i), push = {};
    Symmetric own_iad = load_symmetric(iad, n, i);
    double radius = support[i], own_term = pressure[i] / (density[i] * density[i]), work = 0;
    for (i64 k = first[i]; k < first[i + 1]; k++) {
        int j = index[k];
        Vec gap = nearest_image(load(position, n, j) - here, box);
        double distance = sqrt(dot(gap, gap));
        if (distance >= support[j]) continue;  // j does not see i, and could not push back
        Vec relative = load(velocity, n, j) - own_velocity;
        double approach = fmax(-dot(relative, gap) / distance, 0.0);
        double signal_speed = sound_speed[i] + sound_speed[j] + 3 * approach;
        double viscosity = alpha / 4 * signal_speed * approach * (limiter[i] + limiter[j])
                           / (density[i] + density[j]);
        double term = pressure[j] / (density[j] * density[j]);
        Vec from_i = (own_term + viscosity) * wendland(distance, radius) * (own_iad * gap);
        Vec from_j = (term + viscosity) * wendland(distance, support[j])
                     * (load_symmetric(iad, n, j) * gap);
        push += from_i + from_j;
        work += dot(relative, from_i);
    }
    store(acceleration, owned, i, -mass * push);
    heating[i] = -mass * work;
}

KERNEL stir(i64 n, const double* position, i64 modes, const double* wavevectors,
            const double* cosines, const double* sines, double* field) {
    i64 i = thread_index();
    if (i >= n) return;
    Vec here = load(position, n, i), sum = {};
    for (i64 m = 0; m < modes; m++) {
        double phase = dot(load(wavevectors, modes, m), here);
        sum += cos(phase) * load(cosines, modes, m) + sin(phase) * load(sines, modes, m);
    }
    store(field, n, i, sum);
}

KERNEL gravity(i64 n, const double* position, double softening, i64 nodes, const double* centre,
               const double* mass, const double* opening_squared, const int* skip,
               double* acceleration, double* potential, i64* visits) {
    i64 i = thread_index(), visited = 0;
    if (i >= n) return;
    Vec here = load(position, n, i), pull = {};
    double total_depth = 0;
    for (int node = 0; node < nodes; visited++) {
        Vec gap = load(centre, nodes, node) - here;
        double squared = dot(gap, gap);
        if (squared < opening_squared[node]) { node++; continue; }
        double inverse = rsqrt(squared + softening * softening), depth = mass[node] * inverse;
        total_depth += depth;
        pull += depth * inverse * inverse * gap;
        node = skip[node];
    }
    store(acceleration, n, i, pull);
    potential[i] = -total_depth;
    visits[i] = visited;
}
