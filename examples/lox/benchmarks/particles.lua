local Vector = {}
Vector.__index = Vector
local function vector(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector:plus(other) return vector(self.x + other.x, self.y + other.y) end
function Vector:minus(other) return vector(self.x - other.x, self.y - other.y) end
function Vector:times(factor) return vector(self.x * factor, self.y * factor) end
function Vector:dot(other) return self.x * other.x + self.y * other.y end

local Particle = {}
Particle.__index = Particle

function Particle:pull(others)
  local other = others
  while other ~= nil do
    local distance = other.position:minus(self.position)
    self.velocity = self.velocity:plus(distance:times(0.01 / (1 + distance:dot(distance))))
    other = other.next
  end
end

function Particle:move() self.position = self.position:plus(self.velocity:times(0.01)) end

local particles = nil
for i = 0, 19 do
  particles = setmetatable({ position = vector(i, i * i / 10), velocity = vector(0, 0), next = particles }, Particle)
end

local leftward = 0
for _ = 1, 2000 do
  local p = particles
  while p ~= nil do
    p:pull(particles)
    p = p.next
  end
  p = particles
  while p ~= nil do
    p:move()
    if p.velocity.x < 0 then leftward = leftward + 1 end
    p = p.next
  end
end
print(leftward)
