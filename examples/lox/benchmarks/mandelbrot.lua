local size = 500
local total = 0
for y = 0, size - 1 do
  for x = 0, size - 1 do
    local cr = 2.5 * x / size - 2
    local ci = 2.5 * y / size - 1.25
    local zr, zi, steps = 0.0, 0.0, 0
    while steps < 200 and zr * zr + zi * zi <= 4 do
      zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
      steps = steps + 1
    end
    total = total + steps
  end
end
print(total)
